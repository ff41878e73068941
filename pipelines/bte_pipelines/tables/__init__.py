"""Between a study's tables and the arrays and frames that the science takes."""
