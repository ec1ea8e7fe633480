"""Forward passes over calibration data, and the statistics that they collect."""
