"""Methods, which take a plan and arrays and give arrays, in a folder for each back end."""
