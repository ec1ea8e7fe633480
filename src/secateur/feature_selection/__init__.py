"""Feature ranking by backward elimination with group OBS."""
