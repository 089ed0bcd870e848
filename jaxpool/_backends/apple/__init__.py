"""Methods in the forms that Apple's GPU plugins accept."""
