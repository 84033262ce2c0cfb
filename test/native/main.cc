// Compares the CUDA back end with the CPU's, on the card's own kernels and then on the portable ones. With no
// argument it runs every case, going on after a failure; otherwise the cases that are named. --list prints
// the names. Put first, --twice runs each case again to see that no bit changes, and --own leaves out the
// portable kernels.
#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <stdexcept>
#include <vector>

#include "cases.h"
#include "model/error.h"

namespace clm::test {
namespace {

std::map<std::string, std::function<void()>>& cases() {
  static std::map<std::string, std::function<void()>> registered;
  return registered;
}

std::string witnessed;

std::string run(const std::string& name) {
  witnessed.clear();
  cases()[name]();
  return witnessed;
}

bool passes(const std::string& name, bool twice, bool ownOnly) {
  const char* kernels = "";
  try {
    expect(cases().count(name), "there is no such case");
    for (const bool portable : {false, true}) {
      if (portable && ownOnly) break;
      kernels = portable ? "the portable kernels" : "the card's own kernels";
      portable ? setenv("CLM_CUDA_PORTABLE", "1", 1) : unsetenv("CLM_CUDA_PORTABLE");
      const std::string first = run(name);
      expect(!twice || run(name) == first, "a second run gives other bits");
    }
    printf("ok      %s\n", name.c_str());
    return true;
  } catch (const std::exception& failure) {
    printf("FAILED  %s: on %s, %s\n", name.c_str(), kernels, failure.what());
    return false;
  }
}

}  // namespace

Case::Case(const char* name, std::function<void()> body) { cases()[name] = std::move(body); }

void witness(const void* data, size_t bytes) { witnessed.append(static_cast<const char*>(data), bytes); }

void expect(bool condition, const std::string& what) {
  if (!condition) throw std::runtime_error(what);
}

void expectError(const std::string& code, const std::function<void()>& body) {
  try {
    body();
  } catch (const Error& error) {
    return expect(error.code == code, "expected " + code + " but got " + error.code + ": " + error.what());
  }
  expect(false, "expected " + code + " but nothing was thrown");
}

}  // namespace clm::test

int main(int count, char** arguments) {
  setvbuf(stdout, nullptr, _IOLBF, 0);
  std::vector<std::string> names(arguments + 1, arguments + count);
  const bool twice = !names.empty() && names[0] == "--twice";
  const bool ownOnly = !names.empty() && names[0] == "--own";
  if (twice || ownOnly) names.erase(names.begin());
  const bool list = names == std::vector<std::string>{"--list"};
  if (list || names.empty()) {
    names.clear();
    for (const auto& entry : clm::test::cases()) names.push_back(entry.first);
  }
  // A sanitizer fails a process that never opens the device.
  size_t free, total;
  if (!list) cudaMemGetInfo(&free, &total);
  int failures = 0;
  for (const std::string& name : names) {
    if (list) {
      puts(name.c_str());
    } else {
      failures += !clm::test::passes(name, twice, ownOnly);
    }
  }
  return failures > 0;
}
