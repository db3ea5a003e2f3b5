/* Hands out our hooks to programs that look the driver's functions up. Linking finds them by itself. */
#include <string.h>

#include "driver.h"
#include "glibc.h"
#include "slice.h"

struct hook {
    const char *library, *name, *base;
    int since;
    void *function;
};

#define ENTRY(name, base, since, ...) {CUDA_LIBRARY, #name, #base, since, name},
static const struct hook hooks[] = {
    CUDA_HOOKS(ENTRY)
    {NVML_LIBRARY, "nvmlDeviceGetMemoryInfo", "", 0, nvmlDeviceGetMemoryInfo},
    {NVML_LIBRARY, "nvmlDeviceGetMemoryInfo_v2", "", 0, nvmlDeviceGetMemoryInfo_v2},
};
enum { HOOK_COUNT = sizeof hooks / sizeof *hooks };

static const struct hook *hook_named(const char *name)
{
    for (const struct hook *hook = hooks; hook < hooks + HOOK_COUNT; hook++)
        if (strcmp(hook->name, name) == 0)
            return hook;
    return NULL;
}

static void *give_hook(void *handle, const char *name)
{
    (void)handle;
    return hook_named(name)->function;
}

static bool would_find_driver(void *handle, const char *name)
{
    const struct hook *hook = hook_named(name);
    void *real = hook ? real_function(hook->library, name, RTLD_NOLOAD) : NULL;
    return real && (handle == RTLD_NEXT || real_dlsym()(handle, name) == real);
}

/* Allocators and sanitizers call dlsym while they start, so for their names this calls nothing of theirs. */
__attribute__((used, no_sanitize("address", "undefined"))) dlsym_function *choose_dlsym(void *handle, const char *name)
{
    bool might_be_ours = name && ((name[0] == 'c' && name[1] == 'u') || (name[0] == 'n' && name[1] == 'v'));
    return might_be_ours && would_find_driver(handle, name) ? give_hook : real_dlsym();
}

/* dlsym reads its return address to know whom RTLD_NEXT and RTLD_DEFAULT are relative to. So ours must jump to the
 * real one, not call it, and only assembly promises that. */
__asm__(".pushsection .text\n"
        ".globl dlsym\n"
        ".type dlsym, %function\n"
        ".balign 16\n"
        "dlsym:\n"
        ".cfi_startproc\n"
#if defined(__x86_64__)
        "endbr64\n"
        "sub $24, %rsp\n"
        ".cfi_adjust_cfa_offset 24\n"
        "mov %rdi, (%rsp)\n"
        "mov %rsi, 8(%rsp)\n"
        "call choose_dlsym\n"
        "mov (%rsp), %rdi\n"
        "mov 8(%rsp), %rsi\n"
        "add $24, %rsp\n"
        ".cfi_adjust_cfa_offset -24\n"
        "jmp *%rax\n"
#else
        "hint #34\n" /* bti c */
        "stp x29, x30, [sp, #-32]!\n"
        ".cfi_adjust_cfa_offset 32\n"
        ".cfi_rel_offset x30, 8\n"
        "stp x0, x1, [sp, #16]\n"
        "bl choose_dlsym\n"
        "mov x16, x0\n"
        "ldp x0, x1, [sp, #16]\n"
        "ldp x29, x30, [sp], #32\n"
        ".cfi_adjust_cfa_offset -32\n"
        ".cfi_restore x30\n"
        "br x16\n"
#endif
        ".cfi_endproc\n"
        ".size dlsym, . - dlsym\n"
        ".popsection\n");

/* What the driver gives for exactly this hook's signature and stream. */
static void *address_behind(const struct hook *hook)
{
    cuuint64_t flags =
        strstr(hook->name, "_ptsz") ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM : CU_GET_PROC_ADDRESS_LEGACY_STREAM;
    void *address = NULL;
    driver()->cuGetProcAddress(hook->base, &address, hook->since, flags);
    return address;
}

/* The driver has chosen among a name's signatures. We match its choice by address and never by version, so a
 * signature newer than this file cannot get a hook that takes other arguments. */
static CUresult swap_in_hook(CUresult status, const char *base, void **function, int version)
{
    if (status != CUDA_SUCCESS || !*function)
        return status;
    bool newer_than_ours = false;
    for (const struct hook *hook = hooks; hook < hooks + HOOK_COUNT; hook++) {
        if (hook->since == 0 || strcmp(hook->base, base) != 0)
            continue;
        if (*function == hook->function || *function == address_behind(hook)) {
            *function = hook->function;
            return status;
        }
        newer_than_ours |= version >= hook->since;
    }
    if (newer_than_ours)
        warn("%s of CUDA version %d is unknown to this gpuslice, and so is not limited; upgrade it", base, version);
    return status;
}

CUresult cuGetProcAddress(const char *base, void **function, int version, cuuint64_t flags)
{
    return swap_in_hook(driver()->cuGetProcAddress(base, function, version, flags), base, function, version);
}

CUresult cuGetProcAddress_v2(const char *base, void **function, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *why)
{
    return swap_in_hook(driver()->cuGetProcAddress_v2(base, function, version, flags, why), base, function, version);
}
