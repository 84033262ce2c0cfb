{
  "targets": [
    {
      "target_name": "clm_cpu",
      "sources": [
        "native/addon/addon.cc",
        "native/addon/convert.cc",
        "native/addon/runner.cc",
        "native/model/config.cc",
        "native/model/format.cc",
        "native/model/model.cc",
        "native/model/mtp.cc",
        "native/model/step.cc",
        "native/model/stored_type.cc",
        "native/model/tensor_file.cc",
        "native/model/weights.cc",
        "native/cpu/coded_layout.cc",
        "native/cpu/cpu_backend.cc",
        "native/cpu/entry.cc",
        "native/cpu/isa_avx2.cc",
        "native/cpu/isa_avx512.cc",
        "native/cpu/isa_avx512_bf16.cc",
        "native/cpu/isa_neon.cc",
        "native/cpu/isa_neon_dot.cc",
        "native/cpu/isa_portable.cc",
        "native/cpu/sampler.cc",
        "native/cpu/thread_pool.cc"
      ],
      "include_dirs": ["<!(node -p \"require('node-addon-api').include_dir\")"],
      "defines": ["NAPI_VERSION=8", "NAPI_CPP_EXCEPTIONS"],
      "cflags_cc!": ["-fno-exceptions", "-fno-rtti"],
      # Hidden symbols keep this addon's back end apart from the CUDA addon's in one process.
      "cflags_cc": ["-O3", "-ffp-contract=fast", "-fno-math-errno", "-fvisibility=hidden"],
      "xcode_settings": {
        "GCC_ENABLE_CPP_EXCEPTIONS": "YES",
        "GCC_ENABLE_CPP_RTTI": "YES",
        "OTHER_CPLUSPLUSFLAGS": ["-O3", "-ffp-contract=fast", "-fvisibility=hidden"]
      }
    }
  ]
}
