"""Board profiles, one TOML file each. tragus.service.boards reads them."""
