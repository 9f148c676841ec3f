"""Small array functions and compilation utilities that several packages use."""
