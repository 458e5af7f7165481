/* The libFuzzer targets: each is a command of the program, on a file that the fuzzer writes.
 * scripts/fuzz gives it the command, in the folder that has the other files. */
#include <ftw.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The program's main has this name here. */
int trainhost_main(int count, char **arguments);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    enum { MOST_WORDS = 16 };
    const char *name = getenv("FUZZ_FILE"), *command = getenv("FUZZ_COMMAND");
    FILE *file = name && command ? fopen(name, "wb") : NULL;
    if (!file || fwrite(data, 1, size, file) != size || fclose(file) != 0 ||
        !freopen("text.txt", "r", stdin))
        abort();
    char line[1024], *arguments[MOST_WORDS + 1] = {0}, *rest = line;
    int count = 0;
    snprintf(line, sizeof line, "trainhost %s", command);
    while (rest && count < MOST_WORDS)
        arguments[count++] = strsep(&rest, " ");
    trainhost_main(count, arguments);
    nftw("out", remove_entry, MOST_WORDS, FTW_DEPTH | FTW_PHYS);
    return 0;
}
