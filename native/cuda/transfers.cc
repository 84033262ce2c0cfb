#include "transfers.h"

#include <algorithm>

namespace clm::gpu {

Transfers::Transfers(const Config& config, const Capacity& capacity)
    : capacity_(capacity),
      layers_(config.count(LayerKind::kDeltaNet)),
      pageBytes_(config.pageElements() * sizeof(bf16)),
      layerBytes_(config.recurrentElements() * sizeof(float)),
      windowBytes_(layers_ * config.convElements() * sizeof(bf16)),
      pages_(pageBytes_, capacity.hostPages),
      states_(config.stateBytes(), capacity.hostStates) {}

void Transfers::begin(const Step& step, const Frame& frame, cudaStream_t stream, bool overlap) {
  // The device's slots are used from the lowest up too, so high ones mean that spills are near.
  const auto isHigh = [](int slot, int slots) { return slot > slots / 2; };
  if (std::any_of(step.saves.begin(), step.saves.end(),
                  [&](Save save) { return isHigh(save.slot, capacity_.states); }))
    states_.prepare();
  if (std::any_of(step.tables.begin(), step.tables.end(),
                  [&](int page) { return isHigh(page, capacity_.pages); }))
    pages_.prepare();

  deferred_.clear();
  nextLayer_ = 0;
  for (const Transfer& transfer : step.transfers) {
    const auto copyOf = [&](void* device, char* host) {
      return Copy{static_cast<char*>(device), host, transfer.toHost != 0};
    };
    if (!transfer.isState) {
      copyOf(frame.keys(transfer.deviceSlot, 0, 0), pages_.slot(transfer.hostSlot))
          .queue(0, pageBytes_, stream);
      continue;
    }
    // On the host, a state's windows follow its recurrent part.
    char* host = states_.slot(transfer.hostSlot);
    copyOf(frame.window(transfer.deviceSlot, 0), host + layers_ * layerBytes_).queue(0, windowBytes_, stream);
    const Copy recurrent = copyOf(frame.state(transfer.deviceSlot, 0, 0), host);
    overlap ? deferred_.push_back(recurrent) : recurrent.queue(0, layers_ * layerBytes_, stream);
  }
  if (!deferred_.empty()) order(stream, beside_.get());
}

void Transfers::bringLayer(int layer, cudaStream_t stream) {
  if (deferred_.empty() || layer < nextLayer_) return;
  for (const Copy& copy : deferred_)
    copy.queue(nextLayer_ * layerBytes_, (layer + 1 - nextLayer_) * layerBytes_, beside_.get());
  nextLayer_ = layer + 1;
  order(beside_.get(), stream);
}

void Transfers::Copy::queue(size_t offset, size_t bytes, cudaStream_t stream) const {
  check(toHost ? cudaMemcpyAsync(host + offset, device + offset, bytes, cudaMemcpyDeviceToHost, stream)
               : cudaMemcpyAsync(device + offset, host + offset, bytes, cudaMemcpyHostToDevice, stream),
        "move the cache between the GPU and the host");
}

void Transfers::order(cudaStream_t earlier, cudaStream_t later) {
  check(cudaEventRecord(reached_.get(), earlier), "record an event");
  check(cudaStreamWaitEvent(later, reached_.get(), 0), "wait for an event");
}

}  // namespace clm::gpu
