/* A library that looks up "the next one after mine", as interposers do. Compile it with -O0: no tail calls. */
#include <dlfcn.h>

int gpuslice_probe(void) { return 1; }
void *next(const char *name) { return dlsym(RTLD_NEXT, name); }
