/* The library is loaded into every program of a container, so it may need nothing that one could lack: no glibc after
 * 2.17, and no library but libc, since trimmed images have no libdl.so.2. */
#pragma once

#include <dlfcn.h>

#if defined(__x86_64__)
#define FIRST_GLIBC "GLIBC_2.2.5"
#elif defined(__aarch64__)
#define FIRST_GLIBC "GLIBC_2.17"
#else
#error "the limiter supports x86-64 and arm64"
#endif

/* Before glibc 2.34 these are in libdl, and so NULL in a program that does not link it. Any that uses CUDA does. */
#pragma weak dladdr
#pragma weak dlopen
#pragma weak dlvsym

#if __GLIBC_PREREQ(2, 34) /* It gave them a new version as it moved them, and kept the first. */
#define FIRST_VERSION_OF(name) __asm__(".symver " #name "," #name "@" FIRST_GLIBC)
FIRST_VERSION_OF(dladdr);
FIRST_VERSION_OF(dlopen);
FIRST_VERSION_OF(dlvsym);
#endif

/* In every glibc before 2.34, and NULL after. */
__attribute__((weak)) void *__libc_dlopen_mode(const char *name, int flags);
__attribute__((weak)) void *__libc_dlsym(void *handle, const char *name);
