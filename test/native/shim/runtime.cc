// A CUDA runtime with two pretend devices. It is as lazy as the real one may be: work runs only when
// something waits for it, so a pinned buffer that is reused too early delivers the wrong bytes. A graph
// replays its launches with the arguments that they had when they were recorded.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "shim.h"

namespace {

constexpr int kDevices = 2, kMultiprocessors = 12;
constexpr size_t kDeviceBytes = size_t{1} << 30;

thread_local int currentDevice = 0;
thread_local cudaError_t lastError = cudaSuccess;

// An engine starts steps on one thread while another waits for them, which is what runs them here.
std::recursive_mutex driver;
using Lock = std::lock_guard<std::recursive_mutex>;

struct Queue {
  std::deque<std::function<void()>> pending;
  size_t finished = 0;

  size_t queued() const {
    const Lock lock(driver);
    return finished + pending.size();
  }
  void runUntil(size_t count) {
    const Lock lock(driver);
    for (; finished < count; finished++, pending.pop_front()) pending.front()();
  }
};

using Allocations = std::map<const char*, std::unique_ptr<shim::Region>>;
Allocations deviceMemory, pinnedMemory;
std::vector<std::shared_ptr<Queue>> queues;
std::map<const void*, size_t> sharedLimits;
std::map<const char*, size_t> registered;

// Asked for the portable kernels, it is the smallest card that they must fit.
bool isHopper() { return !getenv("CLM_CUDA_PORTABLE"); }

cudaError_t refuse(cudaError_t status) { return lastError = status; }

cudaError_t created(bool admitted) { return admitted ? cudaSuccess : refuse(cudaErrorMemoryAllocation); }

template <class T>
cudaError_t destroyed(T* handle) {
  shim::destroy(handle);
  return cudaSuccess;
}

cudaError_t allocate(Allocations& allocations, void** memory, size_t bytes) {
  const Lock lock(driver);
  if (!shim::admit()) return created(false);
  auto region = std::make_unique<shim::Region>(bytes);
  *memory = region->data();
  allocations[static_cast<char*>(*memory)] = std::move(region);
  return cudaSuccess;
}

// Freeing waits for the device, as it does in CUDA. Gives the size that was freed.
size_t release(Allocations& allocations, void* memory) {
  const Lock lock(driver);
  for (const auto& queue : queues) queue->runUntil(queue->queued());
  const auto entry = allocations.extract(static_cast<char*>(memory));
  shim::require(!entry.empty(), "memory is freed that was not allocated");
  shim::counters.liveObjects--;
  return entry.mapped()->size();
}

const shim::Region* find(const Allocations& allocations, const void* pointer, size_t bytes) {
  const Lock lock(driver);
  const char* first = static_cast<const char*>(pointer);
  const auto after = allocations.upper_bound(first);
  if (after == allocations.begin()) return nullptr;
  const shim::Region& region = *std::prev(after)->second;
  return first + bytes <= region.data() + region.size() ? &region : nullptr;
}

bool isPinned(const void* pointer, size_t bytes) {
  const Lock lock(driver);
  const char* first = static_cast<const char*>(pointer);
  const auto after = registered.upper_bound(first);
  return find(pinnedMemory, pointer, bytes) ||
         (after != registered.begin() && first + bytes <= std::prev(after)->first + std::prev(after)->second);
}

// Fills mapped pages with 0xff. Most of a large allocation is never touched, so it gets copies of one file.
void poison(char* pages, size_t bytes) {
  constexpr size_t kFileBytes = 1 << 20;
  static FILE* const file = [] {
    FILE* made = tmpfile();
    const std::vector<char> ones(kFileBytes, char(0xff));
    shim::require(made && fwrite(ones.data(), kFileBytes, 1, made) && !fflush(made), "no temporary file");
    return made;
  }();
  for (; bytes >= kFileBytes; bytes -= kFileBytes, pages += kFileBytes) {
    void* copy = mmap(pages, kFileBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED, fileno(file), 0);
    shim::require(copy != MAP_FAILED, "the host is out of memory");
  }
  memset(pages, 0xff, bytes);
}

}  // namespace

struct ShimGraph {
  std::vector<std::function<void()>> nodes;
};

struct ShimGraphExec : ShimGraph {};

struct ShimStream {
  int device = currentDevice;
  std::shared_ptr<Queue> queue = queues.emplace_back(std::make_shared<Queue>());
  std::unique_ptr<ShimGraph> recording;
};

struct ShimEvent {
  std::shared_ptr<Queue> queue;  // null until recorded
  size_t position = 0;
  std::shared_ptr<double> milliseconds;
};

namespace shim {

void fault(const char* what) {
  fprintf(stderr, "CUDA shim: %s (last block %u, %u, %u)\n", what, blockIdx.x, blockIdx.y, blockIdx.z);
  _exit(1);
}

Region::Region(size_t bytes) : size_(bytes) {
  const size_t page = sysconf(_SC_PAGESIZE), aligned = (bytes + 15) / 16 * 16;
  const size_t usable = (aligned + page - 1) / page * page;
  mappedBytes_ = usable + 2 * page;
  void* mapping = mmap(nullptr, mappedBytes_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(mapping != MAP_FAILED, "the host is out of memory");
  mapping_ = static_cast<char*>(mapping);
  require(usable == 0 || mprotect(mapping_ + page, usable, PROT_READ | PROT_WRITE) == 0,
          "the host is out of memory");
  poison(mapping_ + page, usable);
  data_ = mapping_ + page + usable - aligned;
}

Region::~Region() { munmap(mapping_, mappedBytes_); }

const Region* findDeviceMemory(const void* pointer, size_t bytes) {
  return find(deviceMemory, pointer, bytes);
}

void enqueue(cudaStream_t stream, std::function<void()> work) {
  const Lock lock(driver);
  require(stream, "work goes to the default stream");
  require(stream->device == currentDevice, "work goes to a stream whose device is not current");
  if (stream->recording) return stream->recording->nodes.push_back(std::move(work));
  stream->queue->pending.push_back(std::move(work));
}

cudaError_t enqueueKernel(cudaStream_t stream, const void* kernel, dim3 grid, int threads, size_t sharedBytes,
                          bool early, std::function<void()> body) {
  const Lock lock(driver);
  const size_t sharedLimit = sharedLimits.count(kernel) ? sharedLimits[kernel] : 48 << 10;
  if (!grid.x || !grid.y || !grid.z || grid.y > 65535 || grid.z > 65535 || threads < 1 || threads > 1024 ||
      sharedBytes > sharedLimit) {
    refuse(cudaErrorInvalidConfiguration);
  } else {
    enqueue(stream, [=, body = std::move(body)] {
      counters.kernelsRun++;
      const bool losesBlock = strike("kernels") || (early && strike("earlyLaunch"));
      runGrid({grid.x - (losesBlock && grid.x > 1), grid.y, grid.z}, threads, sharedBytes, early, body);
    });
  }
  return cudaGetLastError();
}

}  // namespace shim

const char* cudaGetErrorString(cudaError_t status) {
  const char* strings[] = {"no error", "out of memory", "invalid configuration", "invalid device",
                           "old driver"};
  return strings[status];
}

cudaError_t cudaGetLastError() { return std::exchange(lastError, cudaSuccess); }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = shim::planted("other driver") ? 13010 : 13000;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (shim::planted("old driver")) return refuse(cudaErrorInsufficientDriver);
  *count = kDevices;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {"Host shim",  isHopper() ? 9 : 8, 0, kMultiprocessors, shim::planted("integrated"), 1 << 10,
                 kDeviceBytes, {{char(device)}}};
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = currentDevice;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= kDevices) return refuse(cudaErrorInvalidDevice);
  currentDevice = device;
  return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  attributes->ptxVersion = isHopper() && !getenv("CUDA_FORCE_PTX_JIT") ? 90 : 80;
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute, int value) {
  const Lock lock(driver);
  if (value > (isHopper() ? 227 : 99) << 10) return refuse(cudaErrorInvalidConfiguration);
  sharedLimits[kernel] = value;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = kDeviceBytes - shim::counters.deviceBytes;
  *total = kDeviceBytes;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  if (shim::planted("full") || bytes > kDeviceBytes - shim::counters.deviceBytes) return created(false);
  const cudaError_t status = allocate(deviceMemory, memory, bytes);
  if (status == cudaSuccess) shim::counters.deviceBytes += bytes;
  return status;
}

cudaError_t cudaMallocHost(void** memory, size_t bytes) { return allocate(pinnedMemory, memory, bytes); }

cudaError_t cudaHostRegister(void* memory, size_t bytes, unsigned) {
  const Lock lock(driver);
  registered[static_cast<char*>(memory)] = bytes;
  return cudaSuccess;
}

cudaError_t cudaHostUnregister(void* memory) {
  const Lock lock(driver);
  shim::require(registered.erase(static_cast<char*>(memory)), "memory is unpinned that was not pinned");
  return cudaSuccess;
}

cudaError_t cudaFree(void* memory) {
  shim::counters.deviceBytes -= release(deviceMemory, memory);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* memory) {
  release(pinnedMemory, memory);
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* target, int value, size_t bytes, cudaStream_t stream) {
  shim::require(shim::findDeviceMemory(target, bytes), "a fill leaves device memory");
  shim::enqueue(stream, [=] { memset(target, value, bytes); });
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const bool toDevice = kind == cudaMemcpyHostToDevice;
  shim::require(shim::findDeviceMemory(toDevice ? target : source, bytes), "a copy leaves device memory");
  shim::enqueue(stream, [=] { memcpy(target, source, bytes); });
  // Only pinned memory is copied asynchronously.
  return isPinned(toDevice ? source : target, bytes) ? cudaSuccess : cudaStreamSynchronize(stream);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  const Lock lock(driver);
  return created(shim::create(stream));
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  shim::require(!stream->recording, "a stream is waited for while it records");
  stream->queue->runUntil(stream->queue->queued());
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) { return destroyed(stream); }

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return created(shim::create(event)); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  shim::require(!stream->recording, "an event is recorded into a graph");
  const Lock lock(driver);
  const auto milliseconds = std::make_shared<double>(0);
  stream->queue->pending.push_back([milliseconds] { *milliseconds = shim::counters.milliseconds; });
  *event = {stream->queue, stream->queue->queued(), milliseconds};
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  if (event->queue) event->queue->runUntil(event->position);
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  shim::require(end->queue && end->queue->finished >= end->position,
                "an event is timed before it is reached");
  *milliseconds = float(*end->milliseconds - *start->milliseconds);
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  shim::require(!stream->recording, "a graph waits for an event");
  shim::enqueue(stream, [reached = *event]() mutable { cudaEventSynchronize(&reached); });
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) { return destroyed(event); }

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  shim::require(!stream->recording, "a stream is already recording");
  stream->recording = std::make_unique<ShimGraph>();
  shim::counters.recordings++;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const std::unique_ptr<ShimGraph> recording = std::move(stream->recording);
  shim::require(recording != nullptr, "a stream is not recording");
  if (!shim::create(graph)) return created(false);
  **graph = *recording;
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long) {
  if (!shim::create(executable)) return created(false);
  (*executable)->nodes = graph->nodes;
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  const size_t count = executable->nodes.size() - shim::strike("graphs");
  for (size_t i = 0; i < count; i++) shim::enqueue(stream, executable->nodes[i]);
  shim::counters.replays++;
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return destroyed(graph); }

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) { return destroyed(executable); }
