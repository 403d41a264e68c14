tm_unit_test(scheduler SOURCES scheduler.c LIBRARIES tm-daemon)
tm_unit_test(policy SOURCES policy.c LIBRARIES tm-daemon)
