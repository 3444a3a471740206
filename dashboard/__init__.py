"""The web page behind `pitasks dash`."""
