// Preloaded into every thread of a server, to break it from outside: a fault happens while its file exists.
const { existsSync, rmSync } = require("node:fs");
const { join } = require("node:path");

const flag = (name) => join(process.env.FAULTS, name);

// Only the text workers split a rendered prompt.
const { matchAll } = String.prototype;
String.prototype.matchAll = function (pattern) {
  if (this.includes("<|im_start|>") && existsSync(flag("text-worker"))) {
    rmSync(flag("text-worker"));
    process.exit(1);
  }
  return matchAll.call(this, pattern);
};

const { dlopen } = process;
process.dlopen = (module, ...rest) => {
  dlopen(module, ...rest);
  const addon = module.exports;
  if (!addon.Device) return;
  function Device(config, capacity, options, onStep) {
    return new addon.Device(config, capacity, options, (error, draws) => {
      if (existsSync(flag("scheduler"))) process.exit(1);
      if (existsSync(flag("device")))
        onStep(Object.assign(new Error("The GPU is gone."), { code: "DEVICE_ERROR" }));
      else onStep(error, draws);
    });
  }
  module.exports = { describe: addon.describe, measure: addon.measure, Device };
};
