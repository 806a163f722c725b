"""The files of other tools. Foreign names live only here."""
