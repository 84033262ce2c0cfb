#include "runtime.h"

#include <algorithm>
#include <cstring>
#include <string>

#include "../model/error.h"

namespace clm::gpu {
namespace {

// The runtime also keeps a failure as the thread's last error, where the next launch would find it.
const char* takeError(cudaError_t status) {
  cudaGetLastError();
  return cudaGetErrorString(status);
}

}  // namespace

void fail(bool outOfMemory, const char* action, const char* reason) {
  const std::string message = std::string("CUDA failed to ") + action + ": " + reason + ".";
  if (outOfMemory)
    throw Error("OUT_OF_MEMORY", message + " Lower cacheBytes, pick a smaller model or free the GPU.");
  throw Error("DEVICE_ERROR", message + " Close the engine; if a new one fails too, restart the process.");
}

void check(cudaError_t status, const char* action) {
  if (status != cudaSuccess) fail(status == cudaErrorMemoryAllocation, action, takeError(status));
}

cudaDeviceProp openDevice(int device) {
  const auto unavailable = [&](const std::string& reason) {
    return Error("DEVICE_UNAVAILABLE",
                 "Cannot use cuda:" + std::to_string(device) + ": " + reason +
                     ". Check the GPU and its driver with nvidia-smi, or use device \"cpu\".");
  };
  int count = 0;
  cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess) throw unavailable(takeError(status));
  if (device < 0 || device >= count) throw unavailable("the number of GPUs is " + std::to_string(count));

  cudaDeviceProp properties;
  check(cudaGetDeviceProperties(&properties, device), "describe the GPU");
  if (properties.major < 8) throw unavailable(std::string(properties.name) + " is older than Ampere");
  status = cudaSetDevice(device);
  if (status != cudaSuccess && status != cudaErrorMemoryAllocation) throw unavailable(takeError(status));
  check(status, "open the GPU");
  return properties;
}

DeviceMemory allocateDevice(size_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes), ("allocate " + std::to_string(bytes) + " bytes on the GPU").c_str());
  return DeviceMemory(memory);
}

Stream createStream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  return Stream(stream);
}

Event createEvent() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventBlockingSync | cudaEventDisableTiming), "create an event");
  return Event(event);
}

Mailbox::Mailbox(size_t bytes) {
  void* memory = nullptr;
  check(cudaMallocHost(&memory, bytes), "pin host memory");
  memory_.reset(memory);
}

void Mailbox::lendTo(cudaStream_t stream) {
  check(cudaEventRecord(returned_.get(), stream), "record an event");
}

void Mailbox::wait() const { check(cudaEventSynchronize(returned_.get()), "finish queued work"); }

void Uploader::copy(void* target, const void* source, size_t bytes, cudaStream_t stream) {
  for (size_t done = 0; done < bytes; done += kBufferBytes) {
    const size_t size = std::min(kBufferBytes, bytes - done);
    Mailbox& buffer = buffers_[next_];
    next_ ^= 1;
    buffer.wait();
    memcpy(buffer.data(), static_cast<const char*>(source) + done, size);
    check(cudaMemcpyAsync(static_cast<char*>(target) + done, buffer.data(), size, cudaMemcpyHostToDevice,
                          stream),
          "copy to the GPU");
    buffer.lendTo(stream);
  }
}

}  // namespace clm::gpu
