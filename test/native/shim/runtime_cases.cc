// Cases that watch the back end's use of the runtime, which only the shim can show.
#include "../twins.h"
#include "cuda/products.h"
#include "model/error.h"
#include "shim.h"

namespace clm::test {
namespace {

using shim::counters;

const Case oneGraph("runtime: one graph serves a batch size while its contexts grow", [] {
  Twins twins(denseConfig({64, 1, 1, 64}));
  std::vector<Sequence> sequences(4);
  for (int i = 0; i < 4; i++) twins.extend(sequences[i], 60 + i);
  twins.run();
  counters.recordings = counters.replays = 0;
  for (int i = 0; i < 8; i++) {
    for (int index = 0; index < 3 + i % 2; index++) twins.extend(sequences[index], 1);
    twins.run({{Activation::kResidual, twins.config.hiddenSize, twins.config.hiddenSize, 0.04f}});
  }
  expect(counters.recordings == 1 && counters.replays == 7, "the steps were not replayed from one graph");
});

const Case tuned("runtime: a tuned algorithm serves its range of rows, where it can run", [] {
  const ProductShape shape = {32, 48, 64, true};
  const std::vector<uint8_t> best = tuneProduct(shape, testDevice());
  expect(best.size() == sizeof(gpu::Algorithm), "no algorithm was chosen");
  std::vector<uint8_t> evenOnly = best;
  reinterpret_cast<gpu::Algorithm*>(evenOnly.data())->rank = 2;

  const gpu::Stream stream = gpu::createStream();
  const gpu::DeviceMemory memory = gpu::allocateDevice(1 << 16), output = gpu::allocateDevice(1 << 16);
  // cublas.cc gives each algorithm's time for a row.
  const auto rowTime = [&](const std::vector<uint8_t>& algorithm, int rows) {
    gpu::Products products({{shape, algorithm}});
    return gpu::timeOnDevice(stream.get(),
                             [&] {
                               products.multiply(stream.get(), static_cast<float*>(output.get()),
                                                 static_cast<bf16*>(memory.get()), rows,
                                                 {memory.get(), shape.outputs, shape.inputs}, false);
                             }) /
           rows;
  };
  expect(rowTime(best, 32) == 3 && rowTime(best, 17) == 3, "the fastest algorithm is not used");
  expect(rowTime(best, 33) == 4 && rowTime(best, 16) == 4, "an algorithm is used outside its range");
  expect(rowTime(evenOnly, 20) == 2 && rowTime(evenOnly, 21) == 4,
         "an algorithm is used where it cannot run");
});

const Case overlap("runtime: a step is queued without waiting for the one before it", [] {
  Twins twins(denseConfig({64, 1, 1, 64}));
  Sequence sequence;
  const auto start = [&] {
    twins.extend(sequence, 1);
    twins.sample(0);
    twins.start();
  };
  start();
  twins.finish();
  start();
  for (int i = 0; i < 4; i++) {
    const int before = counters.kernelsRun;
    start();
    expect(counters.kernelsRun == before, "starting a step waited for kernels");
    twins.finish();
  }
});

const Case failures("runtime: whichever allocation fails, the error is typed and everything is freed", [] {
  const Config config = hybridConfig(1, 1);
  const Capacity capacity = capacityFor(config);
  for (int failing = 0;; failing++) {
    counters.creationsUntilFailure = failing;
    bool failed = false;
    try {
      const auto backend = createBackend(config, capacity, testDevice());
      const Matrix table = backend->createMatrix(config.vocabSize, config.hiddenSize, Format::kBf16);
      const Matrix weights = backend->createMatrix(16, config.hiddenSize, Format::kBf16);
      const Vector norm = backend->createVector(config.hiddenSize);
      Scenario scenario(config, capacity);
      Sequence sequence;
      for (int i = 0; i < 2; i++) {
        scenario.extend(sequence, 1);
        backend->start(scenario.take(), [&] {
          backend->embed(table);
          backend->project(norm, {weights}, nullptr);
        });
      }
    } catch (const Error& error) {
      expect(error.code == std::string("OUT_OF_MEMORY"), error.what());
      failed = true;
    }
    expect(counters.liveObjects == 0, "something leaked after failure " + std::to_string(failing));
    expect(failed == (counters.creationsUntilFailure < 0), "a failure was swallowed");
    if (!failed) break;
  }
  counters.creationsUntilFailure = -1;
});

const Case workspace("runtime: workspaceBytes follows what is allocated", [] {
  const Config config = hybridConfig(2, 2);
  const auto unaccounted = [&](const Capacity& capacity) {
    const auto backend = createBackend(config, capacity, testDevice());
    const size_t cache = capacity.blocks * blockLayoutOf(config).blockBytes;
    return int64_t(workspaceBytes(config, capacity) + cache) - int64_t(counters.deviceBytes);
  };
  const int64_t margin = unaccounted(capacityFor(config));
  expect(margin >= 0 && margin == unaccounted({7, 3, 2000, 100, 50000, 1000}), "the estimate is off");
});

}  // namespace
}  // namespace clm::test
