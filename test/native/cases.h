// Named cases that register themselves, and what they assert with.
#pragma once

#include <functional>
#include <string>

namespace clm::test {

struct Case {
  // Cases that need the shim's counters live under shim/, and are not built for hardware.
  Case(const char* name, std::function<void()> body);
};

// Notes a result, which a second run of the case must repeat to the bit.
void witness(const void* data, size_t bytes);
// Fails the case.
void expect(bool condition, const std::string& what);
// Fails it unless `body` throws an Error with this code.
void expectError(const std::string& code, const std::function<void()>& body);

}  // namespace clm::test
