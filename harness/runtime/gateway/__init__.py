"""Running an outside agent program, and metering its model calls."""
