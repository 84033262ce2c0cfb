// The addon's surface. ts/engine/addon.ts gives its types.
#include "../model/ceilings.h"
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
      model_ =
          std::make_unique<Model>(config_, createBackend(config_, capacity_, options), toOperation(info[2]));
      runner_ =
          std::make_unique<Runner>(*model_, [this](std::vector<Draw> draws, std::exception_ptr failure) {
            deliver(std::move(draws), failure);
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
      if (!runner_->idle()) throw Error("INVALID_PLAN", "Weights cannot change while a step runs.");
      if (random) return model_->weights().randomize(kRandomSeed);

      loading_ = true;
      const std::shared_ptr<void> finally(nullptr, [this](void*) { loading_ = false; });
      model_->weights().load(tensors, [&](size_t bytes) {
        const Napi::HandleScope scope(info.Env());
        onBytes.Call({Napi::Number::New(info.Env(), double(bytes))});
      });
    });
  }

  void submit(const Napi::CallbackInfo& info) {
    guarded(info.Env(), [&] {
      // Reading an argument can run a getter that closes the device, so it comes first.
      Step step = toStep(info[0]);
      requireReady();
      checkStep(step, config_, capacity_);
      runner_->submit(std::move(step));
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

  void requireReady() const {
    if (!model_) throw Error("CLOSED", "The device is closed.");
    if (loading_) throw Error("INVALID_PLAN", "The device cannot be used while it loads weights.");
  }

  void deliver(std::vector<Draw> draws, std::exception_ptr failure) {
    onStep_.NonBlockingCall([draws = std::move(draws), failure](Napi::Env env, Napi::Function onStep) {
      if (failure) {
        onStep.Call({toJsError(env, failure).Value()});
        return;
      }
      Napi::Int32Array words = Napi::Int32Array::New(env, draws.size() * sizeof(Draw) / 4);
      if (!draws.empty()) memcpy(words.Data(), draws.data(), words.ByteLength());
      onStep.Call({env.Null(), words});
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
  std::unique_ptr<Model> model_;
  std::unique_ptr<Runner> runner_;
  Napi::ThreadSafeFunction onStep_;
  bool loading_ = false;
};

Napi::Value describe(const Napi::CallbackInfo& info) {
  return guarded(info.Env(), [&] {
    const DeviceInfo device = describeDevice(int(toInteger(info[0], "device", 0, INT32_MAX)));
    Napi::Object result = Napi::Object::New(info.Env());
    result.Set("name", device.name);
    result.Set("freeBytes", double(device.freeBytes));
    result.Set("totalBytes", double(device.totalBytes));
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
    result.Set("pageBytes", double(config.pageElements() * sizeof(bf16)));
    result.Set("stateBytes", double(config.stateBytes()));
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

Napi::Object initialize(Napi::Env env, Napi::Object exports) {
  exports.Set("describe", Napi::Function::New(env, describe));
  exports.Set("ceilings", Napi::Function::New(env, ceilings));
  exports.Set("measure", Napi::Function::New(env, measure));
  exports.Set("Device", Device::DefineClass(env, "Device",
                                            {Device::InstanceMethod("load", &Device::load),
                                             Device::InstanceMethod("submit", &Device::submit),
                                             Device::InstanceMethod("close", &Device::close)}));
  return exports;
}

}  // namespace

NODE_API_MODULE(clm, initialize)

}  // namespace clm
