/* A program defines handlers for the interrupts that it uses. */
PROVIDE(SENSOR_READY = DefaultHandler);
PROVIDE(SENSOR_FAULT = DefaultHandler);
PROVIDE(TRANSFER_DONE = DefaultHandler);
PROVIDE(NEW_FRAME = DefaultHandler);
PROVIDE(COMMAND = DefaultHandler);
PROVIDE(POWER_FAIL = DefaultHandler);
