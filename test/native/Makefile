# Builds the comparison program against the host shim, with no CUDA toolkit. From the repository's root:
#   make -f test/native/Makefile && build-shim/clm_compare
OUT ?= build-shim
CXXFLAGS ?= -O1
FLAGS = -std=c++17 -pthread -MMD -MP -Wall -Wno-unknown-pragmas -Wno-psabi -fno-strict-aliasing \
        -Inative -Itest/native/shim $(CXXFLAGS)

SOURCES := $(filter-out native/cpu/entry.cc,$(wildcard native/cpu/*.cc native/model/*.cc native/cuda/*.cc)) \
           $(wildcard native/cuda/kernels/*.cu test/native/*.cc test/native/*.cu test/native/shim/*.cc)
OBJECTS := $(SOURCES:%=$(OUT)/%.o)

$(OUT)/clm_compare: $(OBJECTS)
	$(CXX) -pthread $(CXXFLAGS) $^ -o $@

# A misaligned wide access is a fault on a GPU, so it traps here too.
$(OUT)/native/cuda/kernels/%.o: FLAGS += -fsanitize=alignment,bounds -fsanitize-undefined-trap-on-error
# Nearly all of a run is spent in these.
$(OUT)/test/native/shim/primitives.cc.o $(OUT)/test/native/shim/cublas.cc.o \
$(OUT)/test/native/shim/hopper.cc.o: FLAGS += -O3

$(OUT)/%.o: % test/native/Makefile
	@mkdir -p $(@D)
	$(CXX) $(FLAGS) -x c++ -c $< -o $@

-include $(OBJECTS:.o=.d)
