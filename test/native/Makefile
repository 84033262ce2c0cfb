# Builds the comparison program against the host shim, with no CUDA toolkit. From the repository's root:
#   npm run build && make -f test/native/Makefile && build-shim/clm_compare
# The target `addon` builds the CUDA addon against the shim, for CLM_CUDA_ADDON.
OUT ?= build-shim
FLAGS = -std=c++17 -pthread -MMD -MP -Wall -Wno-unknown-pragmas -Wno-psabi -fno-strict-aliasing \
        -fPIC -fvisibility=hidden -Inative -Itest/native/shim $(CXXFLAGS)

# What the CUDA addon shares with the CPU's, and the CPU back end as the oracle, are that addon's own objects.
borrowed = $(patsubst %.cc,build/Release/obj.target/clm_cpu/%.o,$(filter-out %/entry.cc,$(wildcard native/$(1)/*.cc)))
MODEL := $(call borrowed,model)
ORACLE := $(call borrowed,cpu)
BINDINGS := $(call borrowed,addon)

compiled = $(patsubst %,$(OUT)/%.o,$(wildcard $(1)))
KERNELS := $(call compiled,native/cuda/kernels/*.cu)
SHIM := $(filter-out %_cases.cc.o,$(call compiled,test/native/shim/*.cc))
HOST := $(OUT)/host.o
CASES := $(OUT)/cases.o
# Of an inline function's copies the linker keeps the first, so the optimised objects lead.
BACKEND := $(SHIM) $(KERNELS) $(MODEL) $(HOST)

$(OUT)/clm_compare: $(BACKEND) $(ORACLE) $(CASES)
	$(CXX) -pthread $(CXXFLAGS) $^ -o $@

$(OUT)/clm_cuda.node: $(BACKEND) $(BINDINGS)
	$(CXX) -shared -pthread $(CXXFLAGS) $(if $(filter Darwin,$(shell uname)),-undefined dynamic_lookup) $^ -o $@

.PHONY: addon borrowed
addon: $(OUT)/clm_cuda.node

borrowed:
	@$(MAKE) -s -C build -o Makefile $(patsubst build/%,%,$(MODEL) $(ORACLE) $(BINDINGS))
$(MODEL) $(ORACLE) $(BINDINGS): borrowed ;

# A misaligned wide access is a fault on a GPU, so it traps here too.
$(KERNELS): OWN = -O1 -fsanitize=alignment,bounds -fsanitize-undefined-trap-on-error -include $(OUT)/standard.h
$(SHIM): OWN = -O3

$(KERNELS): $(OUT)/standard.h.gch
$(OUT)/standard.h.gch: test/native/standard.h test/native/Makefile
	@mkdir -p $(@D)
	cp $< $(@D)
	$(CXX) -O1 $(FLAGS) -x c++-header $(@D)/standard.h -o $@

# These take longer to compile than to run. So each group is one unit, whose files must not repeat a name.
$(HOST): $(wildcard native/cuda/*.cc)
$(CASES): $(wildcard test/native/*.c[cu] test/native/shim/*_cases.cc)
$(HOST) $(CASES): test/native/Makefile
	@mkdir -p $(@D)
	printf '#include "%s"\n' $(sort $(filter %.cc %.cu,$(wildcard $^))) > $(@:.o=.unit)
	$(CXX) -O0 $(FLAGS) -iquote . -x c++ -c $(@:.o=.unit) -o $@

$(OUT)/%.o: % test/native/Makefile
	@mkdir -p $(@D)
	$(CXX) $(OWN) $(FLAGS) -x c++ -c $< -o $@

-include $(patsubst %.o,%.d,$(SHIM) $(KERNELS) $(HOST) $(CASES))
