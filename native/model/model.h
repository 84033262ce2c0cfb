#pragma once

#include <atomic>
#include <memory>

#include "backend.h"
#include "weights.h"

namespace clm {

// The forward pass of every supported family, on any back end.
class Model {
 public:
  Model(const Config& config, std::unique_ptr<Backend> backend)
      : backend_(std::move(backend)), weights_(config, *backend_) {}

  Weights& weights() { return weights_; }

  // `step` has passed checkStep.
  PendingStep start(const Step& step);

  // Ends the pass under way at its next layer, and all later ones. Their draws mean nothing.
  void abandon() { abandoned_ = true; }

 private:
  void forward();

  std::unique_ptr<Backend> backend_;
  Weights weights_;
  std::atomic<bool> abandoned_{false};
};

}  // namespace clm
