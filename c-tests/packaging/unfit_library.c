// A library with every fault that library_shape.sh looks for.
#include <gpulease/gpulease.h>

uint32_t stray_symbol(void) { return gpulease_version(); }
