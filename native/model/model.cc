#include "model.h"

namespace clm {

PendingStep Model::start(const Step& step) {
  return backend_->start(step, [this] { forward(); });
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

}  // namespace clm
