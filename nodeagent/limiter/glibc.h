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

/* Of no version: any version would tie them to libc, and an old loader that misses them there stops the program. */
#if __GLIBC_PREREQ(2, 34)
__asm__(".symver dladdr,dladdr@");
__asm__(".symver dlopen,dlopen@");
__asm__(".symver dlvsym,dlvsym@");
#endif

/* In every glibc before 2.34, and NULL after. */
__attribute__((weak)) void *__libc_dlopen_mode(const char *name, int flags);
__attribute__((weak)) void *__libc_dlsym(void *handle, const char *name);
