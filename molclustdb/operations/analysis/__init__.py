"""Operations that analyse a clustering or a library: reports, chemotypes and threshold sweeps."""
