# The guest in version-N.checkpoint. It leaves words in its RAM, in a register and on its disk, says
# "ready", and waits for a byte. Then it prints those words, and the image's own, and powers off.
        .intel_syntax noprefix
        .set SERIAL, 0x3f8
        .set DISK, 0x80040000
        .set DESCRIPTORS, 0x200000
        .set AVAILABLE, DESCRIPTORS + 0x100
        .set USED, DESCRIPTORS + 0x200
        .set HEADER, DESCRIPTORS + 0x300
        .set BUFFER, DESCRIPTORS + 0x400
        .set WORDS, DESCRIPTORS + 0x800

        .globl _start
_start: mov esp, DESCRIPTORS + 0x1000
        mov rax, cr4
        or eax, 0x200                           # SSE
        mov cr4, rax
        mov dx, SERIAL + 1                      # opens the port, as a driver does
        mov al, 1
        out dx, al
        mov dx, SERIAL + 4
        mov al, 9
        out dx, al
        mov dx, 0xcf8                           # the disk answers at its address
        mov eax, 0x80004004
        out dx, eax
        mov dx, 0xcfc
        mov ax, 6
        out dx, ax
        mov ebx, DISK                           # virtio 1.0, with one queue of four
        mov dword ptr [rbx + 0x08], 1
        mov dword ptr [rbx + 0x0c], 1
        mov byte ptr [rbx + 0x14], 11
        mov word ptr [rbx + 0x18], 4
        mov dword ptr [rbx + 0x20], DESCRIPTORS
        mov dword ptr [rbx + 0x28], AVAILABLE
        mov dword ptr [rbx + 0x30], USED
        mov word ptr [rbx + 0x1c], 1
        mov byte ptr [rbx + 0x14], 15

        mov dword ptr [WORDS], 0x204d4152       # "RAM "
        mov eax, 0x204d4d58                     # "XMM "
        movd xmm7, eax
        mov dword ptr [BUFFER], 0x20636c62      # "blc "
        mov dword ptr [HEADER], 1
        mov ax, 1
        call transfer
        mov dword ptr [BUFFER], 0
        lea rsi, [rip + ready]
        call print

        mov dx, SERIAL + 5
1:      in al, dx
        test al, 1
        jz 1b
        movd [WORDS + 4], xmm7
        mov esi, WORDS
        call print
        mov dword ptr [HEADER], 0
        call show_sector
        mov dword ptr [HEADER + 8], 8
        call show_sector
        mov dx, 0xb004
        mov ax, 0x2000
        out dx, ax

show_sector:
        mov ax, 3
        call transfer
        mov esi, BUFFER
print:  mov dx, SERIAL
1:      lodsb
        test al, al
        jz 2f
        out dx, al
        jmp 1b
2:      ret

# Sends the header's request. ax has the flags of the buffer's descriptor.
transfer:
        mov [buffers_flags], ax
        lea rsi, [rip + chain]
        mov edi, DESCRIPTORS
        mov ecx, 48
        rep movsb
        inc word ptr [AVAILABLE + 2]
        mov word ptr [rbx + 0x3000], 0
1:      mov ax, [USED + 2]
        cmp ax, [AVAILABLE + 2]
        jne 1b
        ret

ready:  .asciz "ready"
chain:  .quad HEADER
        .long 16
        .word 1, 1
        .quad BUFFER
        .long 512
buffers_flags:
        .word 0, 2
        .quad HEADER + 16
        .long 1
        .word 2, 0
