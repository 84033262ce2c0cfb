#include "model.h"

#include <utility>

namespace clm {

PendingStep Model::start(const Step& step) {
  return backend_->start(step, [this] { only_ == Operation::kAll ? forward() : isolate(); });
}

void Model::forward() {
  Backend& device = *backend_;
  device.embed(weights_.embedding);
  for (const Layer& layer : weights_.layers) {
    if (abandoned_) return;
    device.project(layer.mixerNorm, layer.input, layer.inputBias);
    if (layer.kind == LayerKind::kAttention) {
      device.attention(layer.attention);
    } else {
      device.deltaNet(layer.deltaNet);
    }
    device.addOutput(layer.output);

    device.gatedMlp(layer.mlpNorm, layer.gateUp);
    device.addOutput(layer.down);
  }
  device.sample(weights_.finalNorm, weights_.head);
}

void Model::isolate() {
  Backend& device = *backend_;
  device.embed(weights_.embedding);
  const LayerKind kind = only_ == Operation::kDeltaNet ? LayerKind::kDeltaNet : LayerKind::kAttention;
  bool projected = false;
  for (const Layer& layer : weights_.layers) {
    if (only_ == Operation::kMlp) {
      device.gatedMlp(layer.mlpNorm, layer.gateUp);
      device.addOutput(layer.down);
    } else if (layer.kind == kind) {
      if (!std::exchange(projected, true)) device.project(layer.mixerNorm, layer.input, layer.inputBias);
      kind == LayerKind::kAttention ? device.attention(layer.attention) : device.deltaNet(layer.deltaNet);
    }
  }
  device.sample(weights_.finalNorm, weights_.head);
}

}  // namespace clm
