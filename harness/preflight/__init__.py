"""The commands that come before any spend: init, doctor, dry run, plan and schema."""
