#include <dlfcn.h>

#include "resource.h"

static void *plugin;
static int destroyed;

static void call(const char *name) {
  gpulease_status (*function)(int *);
  *(void **)&function = dlsym(plugin, name);
  CHECK(function != NULL);
  CHECK_OK(function(&destroyed));
}

static void use_and_linger(void *gate) {
  call("plugin_use");
  gate_pass(gate);
}

static void load_use_and_unload(bool closes) {
  for (int round = 1; round <= 3; round++) {
    plugin = dlopen(PLUGIN_PATH, RTLD_NOW | RTLD_LOCAL);
    CHECK(plugin != NULL);
    test_gate gate = {0};
    test_thread *user = thread_start(use_and_linger, &gate);
    gate_await_arrivals(&gate, 1);
    if (closes) call("plugin_close");
    CHECK_EQ(dlclose(plugin), 0);
    gate_open(&gate);
    thread_join(user);
    CHECK_OK(gpulease_trim(NULL, NO_STREAM));
    CHECK_EQ(destroyed, round);
  }
}

TEST(a_plugin_that_closes_can_be_unloaded_and_loaded_again) { load_use_and_unload(true); }

TEST(a_plugin_that_does_not_close_leaves_no_dangling_callback) { load_use_and_unload(false); }

// Otherwise the test above would prove nothing.
TEST(a_plugin_that_gave_no_callbacks_is_really_unmapped) {
  CHECK_EQ(dlclose(dlopen(PLUGIN_PATH, RTLD_NOW | RTLD_LOCAL)), 0);
  CHECK_EQ(dlopen(PLUGIN_PATH, RTLD_NOW | RTLD_NOLOAD), NULL);
}
