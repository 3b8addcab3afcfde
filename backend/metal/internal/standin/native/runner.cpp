// Runs the grids of Metal kernels. The fibers take over their thread's signal
// stack, so they get a thread that is not Go's.
#include <condition_variable>
#include <cstdio>
#include <cstring>
#include <functional>
#include <future>
#include <mutex>
#include <thread>

#include "binding.h"
#include "native/fiber.h"

namespace {

class Worker {
 public:
  Worker() { std::thread([this] { serve(); }).detach(); }

  void run(std::packaged_task<void()> task) {
    std::lock_guard turn(busy);
    auto done = task.get_future();
    {
      std::lock_guard lock(mutex);
      next = std::move(task);
    }
    posted.notify_one();
    done.wait();
  }

 private:
  void serve() {
    for (std::unique_lock lock(mutex);;) {
      posted.wait(lock, [this] { return next.valid(); });
      std::packaged_task<void()>(std::move(next))();
    }
  }

  std::mutex busy, mutex;
  std::condition_variable posted;
  std::packaged_task<void()> next;
};

}  // namespace

// Checks the bindings against a kernel's signature, whose buffers are the set bits of declared.
extern "C" void launch(const char* name, const standin::Entry& entry, unsigned declared, unsigned params_bytes, const Binding* bindings,
                       Size groups, Size threads, char* failure, unsigned long capacity) {
  std::string why;
  for (int i = 0; i < MAX_BINDINGS; i++)
    if (bool(bindings[i].data) != bool(declared >> i & 1)) why = "buffer " + std::to_string(i) + " is not both declared and bound";
  if (bindings[0].length != params_bytes) why = "the parameters differ in size";
  static Worker* worker = new Worker;
  if (why.empty())
    worker->run(std::packaged_task<void()>([&] {
      standin::Geometry geometry{};
      geometry.grid = {unsigned(groups.width * groups.height * groups.depth), 1, 1};
      geometry.block = {unsigned(threads.width), 1, 1};
      Arguments arguments{.width = unsigned(groups.width), .height = unsigned(groups.height)};
      for (int i = 0; i < MAX_BINDINGS; i++) arguments.buffers[i] = bindings[i].data;
      memcpy(arguments.params, bindings[0].data, params_bytes);
      why = standin::run_grid(entry, geometry, &arguments);
    }));
  if (!why.empty()) snprintf(failure, capacity, "%s: %s", name, why.c_str());
}
