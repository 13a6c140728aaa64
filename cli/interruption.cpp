#include "interruption.hpp"

#include <atomic>
#include <csignal>
#include <ctime>
#include <initializer_list>

#include "taut/error.hpp"
#include "taut/experimental.hpp"

namespace taut::cli {
namespace {

/// It is 0 until a signal has come.
std::atomic<std::time_t> interrupted_at = 0;

/// A later signal ends the process at once, but not one that is only an echo, as `timeout` sends.
void note_interruption(int signal) {
  const std::time_t now = std::time(nullptr);
  if (interrupted_at == 0) interrupted_at = now;
  if (now - interrupted_at < 2) return;
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void throw_if_interrupted() {
  if (interrupted_at != 0) throw Error("interrupted by a signal");
}

}  // namespace

void catch_interruptions() {
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, note_interruption);
  // A closed terminal sends the first, and schedulers warn of a time limit with the others. One
  // that is ignored, as under nohup, stays so.
  for (const int signal : {SIGHUP, SIGXCPU, SIGUSR1, SIGUSR2}) {
    const auto before = std::signal(signal, note_interruption);
    if (before != SIG_DFL) std::signal(signal, before);
  }
  // Writing to a reader that has gone, or past a limit on file sizes, is then an ordinary error.
  for (const int signal : {SIGPIPE, SIGXFSZ}) std::signal(signal, SIG_IGN);
  experimental::set_interruption_check(throw_if_interrupted);
}

}  // namespace taut::cli
