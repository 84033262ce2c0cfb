// Named cases that register themselves, and what they assert with.
#pragma once

#include <functional>
#include <string>

namespace clm::test {

struct Case {
  // Cases that need the shim's counters live under shim/, and are not built for hardware.
  Case(const char* name, std::function<void()> body);
};

// Fails the case.
void expect(bool condition, const std::string& what);
// Fails it unless `body` throws an Error with this code.
void expectError(const std::string& code, const std::function<void()>& body);

}  // namespace clm::test
