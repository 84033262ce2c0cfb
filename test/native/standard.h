// Precompiled for the shim's build: a kernel is far shorter than the standard headers that it includes.
#include <math.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <tuple>
#include <vector>
