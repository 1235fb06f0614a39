"""`histomark view`: a study's slides and maps in the browser."""
