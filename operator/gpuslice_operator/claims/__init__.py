"""Who gets room next: what each pod and reservation needs, the waiting list, and the holds. No I/O."""
