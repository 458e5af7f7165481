/* Errors as values. */
#include <stdio.h>
#include <string.h>
#include <trainhost/base.h>

th_status th_fail(th_error *error, th_status status, const char *format, ...)
{
    size_t used = strlen(error->message);
    if (used > 0 && used + 1 < sizeof error->message)
        error->message[used++] = '\n';
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message + used, sizeof error->message - used, format, arguments);
    va_end(arguments);
    if (error->status == TH_OK)
        error->status = status;
    return status;
}

th_status th_out_of_memory(th_error *error)
{
    bool said = error->status == TH_FAILED && strstr(error->message, "out of memory");
    return said ? TH_FAILED : th_fail(error, TH_FAILED, "out of memory");
}

void th_error_clear(th_error *error)
{
    error->status = TH_OK;
    error->message[0] = '\0';
}

const char *th_version(void)
{
    return PACKAGE_VERSION;
}
