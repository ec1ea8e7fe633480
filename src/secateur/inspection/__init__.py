"""Feature attributions, partial dependence and drift detection."""
