// Copies pages and states between the device and the host.
#pragma once

#include <vector>

#include "frame.h"
#include "host_store.h"

namespace clm::gpu {

// A state is large, and a layer needs only its own part of it. So beside a forward pass, states are copied
// layer by layer on a second stream, and each layer waits only for its part.
class Transfers {
 public:
  Transfers(const Config& config, const Capacity& capacity);
  ~Transfers() { cudaStreamSynchronize(beside_.get()); }

  // Queues a step's transfers on `stream`, except for the recurrent parts of states if `overlap`.
  void begin(const Step& step, const Frame& frame, cudaStream_t stream, bool overlap);
  // Makes `stream` wait for those of a DeltaNet layer and of all before it.
  void bringLayer(int layer, cudaStream_t stream);
  void finish(cudaStream_t stream) { bringLayer(layers_ - 1, stream); }

 private:
  struct Copy {
    char *device, *host;
    bool toHost;
    void queue(size_t offset, size_t bytes, cudaStream_t stream) const;
  };

  // Work queued on `later` from now on follows all that `earlier` holds.
  void order(cudaStream_t earlier, cudaStream_t later);

  const Capacity capacity_;
  const int layers_;
  const size_t pageBytes_, layerBytes_, windowBytes_;
  HostStore pages_, states_;
  Stream beside_ = createStream();
  Event reached_ = createEvent();
  std::vector<Copy> deferred_;
  int nextLayer_ = 0;
};

}  // namespace clm::gpu
