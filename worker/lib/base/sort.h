/* Sorts the long lists of numbers, on which qsort's calls cost more than all else. */
#ifndef TM_LIB_BASE_SORT_H
#define TM_LIB_BASE_SORT_H

#include <stddef.h>

/*
 * Puts items of 8 bytes in ascending order, and keeps that of equal ones. Each is a double, or ends in a float, whose
 * ties go by the bytes before it. None is NaN.
 */
void tm_sort_numbers(void *items, size_t count);

#endif
