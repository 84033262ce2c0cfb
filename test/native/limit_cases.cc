// What the back end refuses, and sizes too large to run here.
#include "cuda/layout.h"
#include "twins.h"

namespace clm::test {
namespace {

void create(const Config& config, const Capacity& capacity) { createBackend(config, capacity, testDevice()); }

const Case geometry("limits: geometry that the kernels do not take", [] {
  Config smallKeys = hybridConfig(1, 1), smallValues = smallKeys;
  smallKeys.keySize = smallValues.valueSize = 64;
  for (const Config& config :
       {denseConfig({96, 1, 1, 96}), denseConfig({64, 1, 1, 24}), smallKeys, smallValues}) {
    expectError("UNSUPPORTED_MODEL", [&] { create(config, capacityFor(config)); });
  }
});

const Case missingDevice("limits: a device that does not exist", [] {
  const Config config = denseConfig({64, 1, 1, 64});
  BackendOptions options = testDevice();
  options.device++;
  expectError("DEVICE_UNAVAILABLE", [&] { describeDevice(options.device); });
  expectError("DEVICE_UNAVAILABLE", [&] { createBackend(config, capacityFor(config), options); });
});

const Case tooLarge("limits: a pool or a matrix that does not fit, and a run afterwards", [] {
  const Config config = denseConfig({256, 8, 1, 256});
  Capacity capacity = capacityFor(config);
  capacity.pages = int(2 * describeDevice(testDevice().device).totalBytes / config.pageElements());
  expectError("OUT_OF_MEMORY", [&] { create(config, capacity); });

  Twins twins(denseConfig({64, 1, 1, 64}));
  const auto backend = createBackend(twins.config, twins.capacity, testDevice());
  expectError("OUT_OF_MEMORY", [&] { backend->createMatrix(1 << 24, 1 << 16); });
  // The failure must not be reported again by this thread's next launch.
  backend->randomize(backend->createMatrix(16, 16), 1, 1);
  Sequence sequence;
  twins.extend(sequence, 3);
  twins.run({{Activation::kResidual, twins.config.hiddenSize, twins.config.hiddenSize, 0.04f}});
});

const Case farAddresses("limits: pages and states past 2^32 elements", [] {
  const Config config = hybridConfig(16, 3, {256, 4, 6, 64});
  gpu::Frame frame = {{}, gpu::shapeOf(config, capacityFor(config)), {}, {}};
  const auto address = [](const void* pointer) { return reinterpret_cast<size_t>(pointer); };
  const size_t page = 100000, slot = 60000, layers = config.count(LayerKind::kDeltaNet);
  expect(address(frame.keyAt(page * kPageTokens, 0, 0)) == page * config.pageElements() * 2,
         "a page is misplaced");
  expect(address(frame.state(slot, 0, 0)) == slot * layers * config.recurrentElements() * 4,
         "a state is misplaced");
  expect(address(frame.window(slot, 0)) == slot * layers * config.convElements() * 2,
         "a window is misplaced");
});

}  // namespace
}  // namespace clm::test
