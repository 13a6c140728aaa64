/* Preloaded into a process, this strikes it between the steps of a save.

   STRIKE="n signal" raises the signal just before the nth call that syncs, renames or deletes. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

static void* next_after_counting(const char* name) {
  static int calls = 0;
  const char* strike = getenv("STRIKE");
  int call = 0, number = 0;
  if (strike && sscanf(strike, "%d %d", &call, &number) == 2 && ++calls == call) raise(number);
  return dlsym(RTLD_NEXT, name);
}

int fsync(int descriptor) { return ((int (*)(int))next_after_counting("fsync"))(descriptor); }

int unlink(const char* path) { return ((int (*)(const char*))next_after_counting("unlink"))(path); }

int rename(const char* from, const char* to) {
  return ((int (*)(const char*, const char*))next_after_counting("rename"))(from, to);
}
