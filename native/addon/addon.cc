// The addon's surface. ts/device/addon.ts gives its types.
#include <dlfcn.h>

#include "../bench/ceilings.h"
#include "../bench/repeated_rows.h"
#include "../model/blocks.h"
#include "../model/error.h"
#include "convert.h"
#include "runner.h"

namespace clm {
namespace {

// Runs `body`, turning every native exception into a JavaScript one.
template <class Body>
auto guarded(Napi::Env env, const Body& body) {
  try {
    return body();
  } catch (...) {
    throw toJsError(env, std::current_exception());
  }
}

template <class Item, class Convert>
Napi::Array toArray(Napi::Env env, const std::vector<Item>& items, const Convert& convert) {
  Napi::Array array = Napi::Array::New(env, items.size());
  for (uint32_t i = 0; i < items.size(); ++i) array.Set(i, convert(items[i]));
  return array;
}

Napi::Object toObject(Napi::Env env, const ProductShape& shape) {
  Napi::Object result = Napi::Object::New(env);
  result.Set("rows", shape.rows);
  result.Set("outputs", shape.outputs);
  result.Set("inputs", shape.inputs);
  result.Set("floats", shape.floats);
  result.Set("gated", shape.gated);
  return result;
}

// One model with its cache, on one device.
class Device : public Napi::ObjectWrap<Device> {
 public:
  // new Device(config, capacity, options, onStep)
  explicit Device(const Napi::CallbackInfo& info) : ObjectWrap(info) {
    guarded(info.Env(), [&] {
      config_ = toConfig(info[0]);
      capacity_ = toCapacity(info[1]);
      const BackendOptions options = toOptions(info[2]);
      const Napi::Function onStep = toFunction(info[3], "onStep");
      checkGeometry(config_, capacity_);
      only_ = toOperation(info[2]);
      const Napi::Object flags = info[2].As<Napi::Object>();
      checked_ = flags.Get("checked").ToBoolean();
      const Config held = flags.Get("oracle").ToBoolean() ? inBf16(config_) : config_;
      std::unique_ptr<Backend> backend = createBackend(held, capacity_, options);
      backend_ = backend.get();
      model_ = only_ ? std::make_unique<IsolatedModel>(held, std::move(backend), options.threads, *only_)
                     : std::make_unique<Model>(held, std::move(backend), options.threads);
      runner_ = std::make_unique<Runner>(
          *model_, [this](std::vector<Draw> draws, double guessMs, std::exception_ptr failure) {
            deliver(std::move(draws), guessMs, failure);
          });
      onStep_ = Napi::ThreadSafeFunction::New(info.Env(), onStep, "clm-engine step", 0, 1);
      // Hooks run newest first, so a thread that exits stops the runner while onStep_ still exists.
      napi_add_env_cleanup_hook(info.Env(), releaseAtExit, this);
    });
  }

  ~Device() override { release(); }

  // load(tensors, onBytes); null gives random weights.
  void load(const Napi::CallbackInfo& info) {
    guarded(info.Env(), [&] {
      const bool random = info[0].IsNull();
      const std::vector<Tensor> tensors = random ? std::vector<Tensor>{} : toTensors(info[0]);
      const Napi::Function onBytes = toFunction(info[1], "onBytes");
      requireReady();
      if (undrawn_ || !runner_->idle())
        throw Error("INVALID_PLAN", "Weights cannot change while a step runs.");
      if (random) return randomize();

      loading_ = true;
      const std::shared_ptr<void> finally(nullptr, [this](void*) { loading_ = false; });
      model_->weights().load(tensors, [&](size_t bytes) {
        const Napi::HandleScope scope(info.Env());
        onBytes.Call({Napi::Number::New(info.Env(), double(bytes))});
      });
    });
  }

  void forward(const Napi::CallbackInfo& info) {
    guarded(info.Env(), [&] {
      // Reading an argument can run a getter that closes the device, so it comes first.
      Pass pass = toPass(info[0]);
      requireReady();
      if (undrawn_) throw Error("INVALID_PLAN", "The last pass is waiting for its draw.");
      checkPass(pass, config_, capacity_);
      undrawn_ = pass.segments;
      runner_->submit(std::move(pass));
    });
  }

  void draw(const Napi::CallbackInfo& info) {
    guarded(info.Env(), [&] {
      Samples samples = toSamples(info[0]);
      requireReady();
      if (!undrawn_) throw Error("INVALID_PLAN", "There is no pass to draw from.");
      checkSamples(samples, *undrawn_, config_, capacity_);
      undrawn_.reset();
      runner_->submit(std::move(samples));
    });
  }

  Napi::Value residual(const Napi::CallbackInfo& info) {
    return guarded(info.Env(), [&] {
      requireReady();
      if (undrawn_ || !runner_->idle())
        throw Error("INVALID_PLAN", "Activations cannot be read while a step runs.");
      const std::vector<float> values = model_->residual();
      Napi::Float32Array result = Napi::Float32Array::New(info.Env(), values.size());
      std::copy(values.begin(), values.end(), result.Data());
      return result;
    });
  }

  void close(const Napi::CallbackInfo& info) {
    guarded(info.Env(), [&] {
      if (model_) requireReady();
      release();
    });
  }

 private:
  static constexpr uint64_t kRandomSeed = 1;

  void randomize() {
    Weights& weights = model_->weights();
    if (only_ != Operation::kMlp || config_.formats.empty() || checked_) {
      weights.randomize(kRandomSeed);
      if (checked_) repeatListedRows(*backend_, weights, config_);
      if (checked_ && only_ == Operation::kMlp) makeRoutingExact(*backend_, weights);
      return;
    }
    // Quantising whole MLPs would take far longer than timing them.
    repeatRows(*backend_, weights.embedding, weights.embedding.format, kRandomSeed);
    for (const Layer& layer : weights.layers) {
      backend_->writeVector(layer.mlpNorm, std::vector<float>(config_.hiddenSize, 1));
      for (const auto& [name, matrix] : mlpMatricesOf(layer))
        repeatRows(*backend_, matrix, matrix.format, kRandomSeed);
    }
  }

  void requireReady() const {
    if (!model_) throw Error("CLOSED", "The device is closed.");
    if (loading_) throw Error("INVALID_PLAN", "The device cannot be used while it loads weights.");
  }

  void deliver(std::vector<Draw> draws, double guessMs, std::exception_ptr failure) {
    onStep_.NonBlockingCall(
        [draws = std::move(draws), guessMs, failure](Napi::Env env, Napi::Function onStep) {
          if (failure) {
            onStep.Call({toJsError(env, failure).Value()});
            return;
          }
          Napi::Int32Array words = Napi::Int32Array::New(env, draws.size() * sizeof(Draw) / 4);
          if (!draws.empty()) memcpy(words.Data(), draws.data(), words.ByteLength());
          onStep.Call({env.Null(), words, Napi::Number::New(env, guessMs)});
        });
  }

  static void releaseAtExit(void* device) { static_cast<Device*>(device)->release(); }

  void release() {
    if (!model_) return;
    napi_remove_env_cleanup_hook(Env(), releaseAtExit, this);
    runner_.reset();
    model_.reset();
    onStep_.Release();
  }

  Config config_;
  Capacity capacity_;
  std::optional<Operation> only_;
  bool checked_ = false;  // whether its random weights are for the self-check
  std::unique_ptr<Model> model_;
  Backend* backend_ = nullptr;  // the model's
  std::unique_ptr<Runner> runner_;
  Napi::ThreadSafeFunction onStep_;
  std::optional<std::vector<Segment>> undrawn_;  // of a pass whose draw has not been submitted
  bool loading_ = false;
};

Napi::Value identify(const Napi::CallbackInfo& info) {
  return guarded(info.Env(), [&] {
    const Card card = identifyCard(int(toInteger(info[0], "device", 0, INT32_MAX)));
    Napi::Object result = Napi::Object::New(info.Env());
    result.Set("name", card.name);
    result.Set("uuid", card.uuid);
    result.Set("capability", card.capability);
    result.Set("multiprocessors", card.multiprocessors);
    result.Set("totalBytes", double(card.totalBytes));
    result.Set("cacheBytes", double(card.cacheBytes));
    result.Set("driverVersion", card.driverVersion);
    result.Set("blasVersion", card.blasVersion);
    return result;
  });
}

Napi::Value describe(const Napi::CallbackInfo& info) {
  return guarded(info.Env(), [&] {
    const DeviceInfo device = describeDevice(int(toInteger(info[0], "device", 0, INT32_MAX)));
    Napi::Object result = Napi::Object::New(info.Env());
    result.Set("name", device.name);
    result.Set("freeBytes", double(device.freeBytes));
    result.Set("totalBytes", double(device.totalBytes));
    result.Set("sharesHostMemory", device.sharesHostMemory);
    result.Set("features",
               toArray(info.Env(), device.features, [](const std::string& name) { return name; }));
    return result;
  });
}

Napi::Value measure(const Napi::CallbackInfo& info) {
  return guarded(info.Env(), [&] {
    const Config config = toConfig(info[0]);
    const Capacity capacity = toCapacity(info[1]);
    checkGeometry(config, capacity);
    Napi::Object result = Napi::Object::New(info.Env());
    result.Set("pageTokens", kPageTokens);
    result.Set("originsPerPage", config.originsPerPage());
    const BlockLayout layout = blockLayoutOf(config);
    result.Set("blockBytes", double(layout.blockBytes));
    result.Set("stateBlocks", layout.stateBlocks);
    result.Set("workspaceBytes", double(workspaceBytes(config, capacity)));
    return result;
  });
}

Napi::Value ceilings(const Napi::CallbackInfo& info) {
  return guarded(info.Env(), [&] {
    const Ceilings measured = measureCeilings(toOptions(info[0]));
    Napi::Object result = Napi::Object::New(info.Env());
    result.Set("bytesPerSecond", measured.bytesPerSecond);
    result.Set("flopsPerSecond", measured.flopsPerSecond);
    return result;
  });
}

// products(config, capacity)
Napi::Value products(const Napi::CallbackInfo& info) {
  return guarded(info.Env(), [&] {
    const Config config = toConfig(info[0]);
    const Capacity capacity = toCapacity(info[1]);
    checkGeometry(config, capacity);
    return toArray(info.Env(), productsOf(config, capacity),
                   [&](const ProductShape& shape) { return toObject(info.Env(), shape); });
  });
}

// tuneProduct(shape, options)
Napi::Value tune(const Napi::CallbackInfo& info) {
  return guarded(info.Env(), [&] {
    ProductShape shape = toProductShape(info[0]);
    shape.gated = info[0].As<Napi::Object>().Get("gated").ToBoolean() && !shape.floats &&
                  shape.outputs % (2 * kGateBlock) == 0;
    return toArray(info.Env(), tuneProduct(shape, toOptions(info[1])),
                   [](uint8_t byte) { return double(byte); });
  });
}

// openLibrary(path)
void openLibrary(const Napi::CallbackInfo& info) {
  guarded(info.Env(), [&] {
    const std::string path = info[0].ToString();
    if (!dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL)) throw Error("ADDON_MISSING", dlerror());
  });
}

Napi::Object initialize(Napi::Env env, Napi::Object exports) {
  exports.Set("openLibrary", Napi::Function::New(env, openLibrary));
  exports.Set("identify", Napi::Function::New(env, identify));
  exports.Set("products", Napi::Function::New(env, products));
  exports.Set("tuneProduct", Napi::Function::New(env, tune));
  exports.Set("describe", Napi::Function::New(env, describe));
  exports.Set("ceilings", Napi::Function::New(env, ceilings));
  exports.Set("measure", Napi::Function::New(env, measure));
  exports.Set("Device", Device::DefineClass(env, "Device",
                                            {Device::InstanceMethod("load", &Device::load),
                                             Device::InstanceMethod("forward", &Device::forward),
                                             Device::InstanceMethod("draw", &Device::draw),
                                             Device::InstanceMethod("residual", &Device::residual),
                                             Device::InstanceMethod("close", &Device::close)}));
  return exports;
}

}  // namespace

NODE_API_MODULE(clm, initialize)

}  // namespace clm
