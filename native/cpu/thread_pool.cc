#include "thread_pool.h"

#include <chrono>

namespace clm {
namespace {

// Longer than the pause between two decoding steps.
constexpr std::chrono::microseconds kSpinTime{500};
constexpr int kSpinsBeforeYield = 128;

// Polls `done` a little, then lets any other thread that wants this core have it.
template <class Condition>
bool spin(const Condition& done) {
  for (int i = 0; i < kSpinsBeforeYield; ++i) {
    if (done()) return true;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    // The hint `yield` takes no time on a core that runs one thread, as nearly all of these do.
    asm volatile("isb");
#endif
  }
  std::this_thread::yield();
  return false;
}

}  // namespace

ThreadPool::ThreadPool(int threads) {
  try {
    for (int thread = 1; thread < threads; ++thread) workers_.emplace_back([this, thread] { work(thread); });
  } catch (...) {
    stop();
    throw;
  }
}

void ThreadPool::stop() {
  {
    std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run(int count, const void* closure, Function function) {
  if (count == 1) return function(closure, 0, 0);
  function_ = function;
  closure_ = closure;
  unfinished_.store(count, std::memory_order_relaxed);
  tasks_ = uint64_t(count) << 32;
  if (sleepers_ > 0) {
    std::lock_guard lock(mutex_);
    wake_.notify_all();
  }
  while (runOneTask(0)) {
  }
  while (!spin([this] { return unfinished_.load(std::memory_order_acquire) == 0; })) {
  }
}

bool ThreadPool::hasTasks() const {
  const uint64_t tasks = tasks_;
  return uint32_t(tasks) < tasks >> 32;
}

bool ThreadPool::runOneTask(int thread) {
  // A claim that comes too late only pushes the next task further past the count.
  const uint64_t claim = tasks_.fetch_add(1);
  if (uint32_t(claim) >= claim >> 32) return false;
  function_(closure_, int(uint32_t(claim)), thread);
  unfinished_.fetch_sub(1, std::memory_order_release);
  return true;
}

void ThreadPool::work(int thread) {
  const auto wanted = [this] { return hasTasks() || stopping_; };
  while (!stopping_) {
    while (runOneTask(thread)) {
    }
    const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
    while (!spin(wanted)) {
      if (std::chrono::steady_clock::now() < deadline) continue;
      std::unique_lock lock(mutex_);
      ++sleepers_;
      wake_.wait(lock, wanted);
      --sleepers_;
      break;
    }
  }
}

}  // namespace clm
