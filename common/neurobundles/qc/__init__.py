"""Quality control: checks of a scan and of its result against the training scans."""
