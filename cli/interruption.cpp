#include "interruption.hpp"

#include <atomic>
#include <csignal>
#include <ctime>
#include <initializer_list>

namespace taut::cli {
namespace {

/// 0 until then.
std::atomic<std::time_t> interrupted_at = 0;

/// A later signal ends the process at once, but not one that is only an echo, as `timeout` sends.
void note_interruption(int signal) {
  const std::time_t now = std::time(nullptr);
  if (interrupted_at == 0) interrupted_at = now;
  if (now - interrupted_at < 2) return;
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

}  // namespace

void catch_interruptions() {
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, note_interruption);
}

bool is_interrupted() { return interrupted_at != 0; }

}  // namespace taut::cli
