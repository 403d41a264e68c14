/* A message that is too long is cut, perhaps inside a character; packing mends that. */
#include "daemon/refusal.h"

#include <stdarg.h>
#include <stdio.h>

struct refusal make_refusal(Tm__Error__Code code, const char *format, ...)
{
    struct refusal refusal = {.code = code};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(refusal.message, sizeof refusal.message, format, arguments);
    va_end(arguments);
    return refusal;
}
