/* The least of programs, to build against each C library. With `hold` it stays; with a path it loads that module as
 * libc loads a name service's, which needs no libdl in the program. */
int puts(const char *), fflush(void *), pause(void), strcmp(const char *, const char *);
__attribute__((weak)) void *__libc_dlopen_mode(const char *, int);
__attribute__((weak)) void *__libc_dlsym(void *, const char *);

int main(int count, char **arguments)
{
    puts("hello");
    fflush(0);
    if (count < 2)
        return 0;
    if (strcmp(arguments[1], "hold") == 0)
        return pause();
    void *(*next)(const char *) = (void *(*)(const char *))__libc_dlsym(__libc_dlopen_mode(arguments[1], 1), "next");
    return next("puts") && !next("cuNoSuchThing") ? 0 : 1;
}
