/* Finds the real driver, the first time that a program calls into it. */
#include "driver.h"

#include <stdlib.h>

#include "glibc.h"

struct driver *loaded_driver;

/* Not instrumented, because a sanitizer's own start-up calls dlsym before it can check anything. */
__attribute__((no_sanitize("address", "undefined"))) dlsym_function *real_dlsym(void)
{
    static dlsym_function *known;
    dlsym_function *found = __atomic_load_n(&known, __ATOMIC_RELAXED);
    if (!found) {
        /* With no libdl in the program, the caller is a module that libc loaded, such as a name service's. */
        found = dlvsym ? dlvsym(RTLD_NEXT, "dlsym", FIRST_GLIBC)
                       : __libc_dlsym(__libc_dlopen_mode("libdl.so.2", RTLD_LAZY), "dlsym");
        __atomic_store_n(&known, found, __ATOMIC_RELAXED);
    }
    return found;
}

/* The handle is never closed, so the address stays good. */
void *real_function(const char *library, const char *name, int flags)
{
    void *handle = dlopen ? dlopen(library, RTLD_LAZY | flags) : NULL;
    return handle ? real_dlsym()(handle, name) : NULL;
}

static CUresult missing(void) { return CUDA_ERROR_NOT_FOUND; }

static void *cuda_function(void *library, const char *name)
{
    void *found = real_dlsym()(library, name);
    return found ? found : (void *)missing;
}

#define MISSING(name, ...) .name = (void *)missing,
#define LOAD(name, ...) fresh->name = cuda_function(library, #name);

/* Takes no lock: the caller may be a constructor, which holds the loader's. Of several threads, the first wins. */
const struct driver *load_driver(void)
{
    static const struct driver none = {CUDA_HOOKS(MISSING) CUDA_CALLS(MISSING)};
    void *library = dlopen ? dlopen(CUDA_LIBRARY, RTLD_LAZY) : NULL;
    struct driver *first = NULL, *fresh = library ? malloc(sizeof *fresh) : NULL;
    if (!fresh)
        return &none;
    CUDA_HOOKS(LOAD)
    CUDA_CALLS(LOAD)
    if (__atomic_compare_exchange_n(&loaded_driver, &first, fresh, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
        return fresh;
    free(fresh);
    return first;
}
