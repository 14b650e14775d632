//! Compares Strandlog with its peers and with the hardware.
